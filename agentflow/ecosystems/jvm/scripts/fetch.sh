# Downloads all that the tests need of Maven or Gradle: fetch.sh mvn mvnw, or gradle gradlew.
# It fails only if a download does. What else is wrong with the project is for the check to say.
tool=$1 wrapper=$2 scripts=${0%/*}
. "$scripts/environment.sh"
work=$(mktemp -d) || exit

if [ -f "$wrapper" ] && bash "./$wrapper" --version; then
  # With this, a command that does not name the wrapper gets the project's version too.
  mkdir -p "$AGENTFLOW_TOOLS/bin"
  printf '#!/bin/sh\n[ ! -f %s ] || exec bash ./%s "$@"\nPATH=${PATH#*"$AGENTFLOW_TOOLS/bin:"} exec %s "$@"\n' \
    "$wrapper" "$wrapper" "$tool" >"$AGENTFLOW_TOOLS/bin/$tool"
  chmod +x "$AGENTFLOW_TOOLS/bin/$tool"
  hash -r
else
  rm -f "$AGENTFLOW_TOOLS/bin/$tool"
  "$tool" --version || exit
fi

own_files() { find . \( -name '.?*' -o -name node_modules -o -name src \) -prune -o "$@" -print; }
outputs() { own_files -type d \( -name target -o -name build \) -prune | sort; }
outputs >"$work/before"

if [ "$tool" = mvn ]; then
  # Surefire fetches the provider for a test framework only when it has a class to run.
  own_files -name pom.xml | sed 's#pom.xml$#target/test-classes/AgentflowFetch.class#' >"$work/classes"
  while read -r class; do mkdir -p "${class%/*}" && : >"$class"; done <"$work/classes"
  mvn -B -U --fail-never test -Dtest=AgentflowFetch -Dmaven.compiler.failOnError=false \
    -Dmaven.test.failure.ignore -DfailIfNoTests=false -Dsurefire.failIfNoSpecifiedTests=false
  while read -r class; do rm -f "$class"; done <"$work/classes"
else
  gradle --continue --console=plain -Dorg.gradle.configuration-cache=false \
    --init-script "$scripts/fetch.gradle" agentflowFetch test
fi >"$work/log" 2>&1

outputs | comm -13 "$work/before" - | while read -r folder; do rm -rf "$folder"; done

if [ -n "$downloads" ]; then
  # Gradle cannot share a cache between sandboxes, so each worktree starts from a copy.
  (cd "$GRADLE_USER_HOME" && tar -cf "$downloads.${work##*.}" --exclude '*.lock' --exclude '*.lck' \
    --exclude gc.properties $(ls -d caches/modules-2 wrapper jdks 2>/dev/null)) 2>/dev/null &&
    mv "$downloads.${work##*.}" "$downloads"
fi

failed='Could not (resolve|transfer|download)|not be resolved:|not found in any'
failed="$failed|Non-resolvable|Unresolveable|Unable to generate classpath"
errors=$(grep -E "^\[(ERROR|FATAL)\]" "$work/log" || sed -n '/^FAILURE:/,$p' "$work/log")
rm -rf "$work"
if printf '%s\n' "$errors" | grep -Eq "$failed"; then
  printf '%s\n' "$errors"
  exit 1
fi
