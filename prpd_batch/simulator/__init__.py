"""Simulated discharge sources and archives."""
