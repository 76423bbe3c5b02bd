# shellcheck shell=bash
# Names the commit of the latest release, and fetches it if this clone is shallow.
released_commit=3f0107a8683ef12a0ed347ecfacceeda3e70b69a

if ! git cat-file -e "$released_commit^{commit}" 2>/dev/null &&
  ! git fetch --quiet origin "$released_commit"; then
  echo "This check needs the released commit $released_commit; run: git fetch --unshallow" >&2
  exit 1
fi
