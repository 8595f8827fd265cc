"""How the settings that `proxy.config` declares are read, checked and documented."""
