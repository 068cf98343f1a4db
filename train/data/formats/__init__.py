"""The formats that data comes in: tables, which pictures and texts share, and archives."""
