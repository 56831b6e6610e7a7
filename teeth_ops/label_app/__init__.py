"""The CBCT editor as a MONAI Label app."""
