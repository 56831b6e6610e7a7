"""What a label map says about a scan, and whether the anatomy agrees with it."""
