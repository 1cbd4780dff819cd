"""Lease rules, command receipts and the service that runs them, on any provider."""
