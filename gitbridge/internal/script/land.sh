# Stores the commit on the input, and moves the branch and the index to it.
# Variables: staging, ref, head, merging, reason, name, email.
enter
scratch=$gitdir/${staging##*/}
commit=$(git hash-object -t commit -w --stdin)
lock_index
prepare_index
if ! (export GIT_COMMITTER_NAME="$name" GIT_COMMITTER_EMAIL="$email"; git update-ref -m "$reason" HEAD "$commit" "$head"); then
	[ "$(resolve HEAD)" = "$head" ] || fail moved
	exit 1
fi
install_index
unlock_index
emit commit "$commit"
hook "$gitdir/index" post-commit || :
hook_output
