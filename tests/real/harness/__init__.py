"""Starts and drives the guard, SDK agents, SDK clients and Chromium."""
