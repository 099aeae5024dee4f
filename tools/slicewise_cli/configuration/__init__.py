"""Settings from the file and from variables, logins, and completion in the shell."""
