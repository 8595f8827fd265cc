"""A page that shows recent requests. It works from capture lines alone."""
