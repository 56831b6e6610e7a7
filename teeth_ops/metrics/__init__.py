"""Scores for generated dentitions and edited scans."""
