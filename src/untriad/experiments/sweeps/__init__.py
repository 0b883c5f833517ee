"""Many settings and seeds at once, on local threads or a Dask cluster, into a folder that can be resumed."""
