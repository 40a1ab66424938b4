"""The lowerings. Every module here is imported when the registry is first read."""
