# Removes a directory that an earlier script left for a later one. Variables: path.
rm -rf "$path"
