"""Todos, leases, and the rules that change them. Nothing here touches a store."""
