# Writes a pack of the revisions on the input, and no sections. Variables: thin.
enter
# A bitmap would cancel --thin.
git pack-objects --revs --stdout --quiet --delta-base-offset --no-use-bitmap-index ${thin:+--thin}
