"""What every feature needs of PostgreSQL: sessions, the catalog, change capture, installation and a server."""
