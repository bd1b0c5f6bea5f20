"""One module a command or pair of commands: arguments in, one job call, result out."""
