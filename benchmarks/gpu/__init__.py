"""The opencl engine on a GPU."""
