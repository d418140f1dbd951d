"""The event loop: discovery, HTTP and supervision. It never imports torch."""
