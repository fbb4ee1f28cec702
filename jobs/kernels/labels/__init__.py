"""Counting the distances between labelled items, and the rates that follow."""
