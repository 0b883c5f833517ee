"""Fixed points, their stability and the ridge, for problems and logs alike."""
