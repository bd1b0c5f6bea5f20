"""Alarm rules: a channel's history, its sources' trends, findings, and the alarms that last."""
