"""The one way to reach folders, object stores, HTTPS and the Hub."""
