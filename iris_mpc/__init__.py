"""Three independent parties check iris codes for duplicates without any of them seeing one."""
