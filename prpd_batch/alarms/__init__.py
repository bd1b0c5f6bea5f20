"""Alarms: the evidence on each recording, the rules, the ledger, and their wording."""
