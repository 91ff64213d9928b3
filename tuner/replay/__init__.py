"""Driving the search with recorded times, so that it can be scored with no device."""
