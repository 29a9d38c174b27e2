# Makes an empty repository in $staging, unless $repo holds anything.
# Variables: staging, allow_no_git.
if [ -n "$(ls -A "$repo" 2>/dev/null)" ]; then section existed; exit; fi
if ! have_git; then
	[ -n "$allow_no_git" ] || fail no_git
	mkdir -p "$repo"
	section no_git
	exit
fi
rm -rf "$staging"
(export GIT_DEFAULT_HASH=sha1; git init -q --template= "$staging")
mkdir "$staging/.git/hooks" "$staging/.git/info"
