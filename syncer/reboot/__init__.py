"""Works out which nodes wait for a reboot."""
