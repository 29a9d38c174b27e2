# Notes that the remote's branch is at $commit. Variables: tracking_ref, commit.
enter
note() { git update-ref -m 'sandmount: publish' "$tracking_ref" "$commit"; }
if note 2>/dev/null; then exit; fi
# The note of a deleted branch is in the way, as a is of a/b.
git for-each-ref --format='%(refname)' refs/remotes refs/sandmount/remotes | while read -r other; do
	case $other in "$tracking_ref"/*) git update-ref -d "$other" ;; esac
	case $tracking_ref in "$other"/*) git update-ref -d "$other" ;; esac
done
note
