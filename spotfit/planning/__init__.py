"""Memory, time and cost before anything is rented. docs/planning.md gives the method and its errors."""
