"""Numbered records of each kind."""
