"""Reading and writing meshes, volumes, data sets and model folders."""
