# Works out what a push of $head would send. $old is the remote's branch, if it has one.
# Variables: head, old, base_tip, branch_ref and base_ref (tracking refs), hints (patterns of
# refs to commits that the remote has had). Arguments: the tips that it advertises.
enter
known=$({
	printf '%s\n' "$@"
	if [ -n "$hints" ]; then git for-each-ref --format='%(objectname)' $hints; fi
} | sed '/^$/d' | present)
has() { [ -n "$1" ] && case $known in *"$1"*) ;; *) false ;; esac; }
beyond() { printf '%s\n' "$head"; for id; do printf '^%s\n' "$id"; done; }

emit branch_seen "$(resolve "$branch_ref")"
bases=$(resolve "$base_ref")
if has "$base_tip"; then bases="$bases $base_tip"; fi
if [ -n "$bases" ]; then section base_known; fi
case $hints in *upstream*) bases="$bases $(resolve refs/sandmount/upstream)" ;; esac
if [ -z "$(beyond $bases | git rev-list -n 1 --stdin)" ]; then section in_base; fi

if has "$old"; then
	section old_known
	if git merge-base --is-ancestor "$head" "$old"; then section behind; fi
	section ancestry
	git rev-list --ancestry-path "$old..$head" | git cat-file --batch
fi

walk=$(beyond $known | git rev-list --boundary --stdin)
commits=$(echo "$walk" | sed '/^-/d')
section edges
echo "$walk" | sed -n 's/^-//p'
report_commits "$commits"
section tip
echo "$head" | git cat-file --batch
if [ -n "$commits" ]; then
	# A commit at a shallow cut seems to add every file.
	shallow=$(git rev-parse --git-path shallow)
	if [ -s "$shallow" ]; then commits=$(echo "$commits" | grep -v -F -f "$shallow" || :); fi
	make_scratch
	echo "$commits" >"$scratch/commits"
	report_changes --stdin --root -c --no-commit-id <"$scratch/commits"
fi
