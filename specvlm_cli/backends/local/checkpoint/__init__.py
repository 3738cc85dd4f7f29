"""Finds a checkpoint's files, and reads all that they tell without loading the weights."""
