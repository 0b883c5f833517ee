"""Small trees over a log's own columns: policies of a few rules, and the explanation of any policy."""
