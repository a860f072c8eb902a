# Prepares a sandbox for a setup with Maven or Gradle. It does nothing without a sandbox.

# A wrapper writes a lock file beside its distribution, so it gets links to the user's.
link_distributions() {
  for found in "$1"/wrapper/dists/*/*/*; do
    case $found in *.lck | *.part | *\*) continue ;; esac
    link=$2${found#"$1"}
    [ -e "$link" ] || { mkdir -p "${link%/*}" && ln -sf "$found" "$link"; }
  done
}

if [ -n "$AGENTFLOW_JVM_SCRIPTS" ]; then
  . "$AGENTFLOW_JVM_SCRIPTS/proxy.sh"
  link_distributions "$AGENTFLOW_USER_MAVEN" "$HOME/.m2"
  if [ "$tool" != mvn ]; then
    export GRADLE_OPTS="$GRADLE_OPTS $java_proxy"
    mkdir -p "$GRADLE_USER_HOME/init.d"
    cp -R "$HOME/.gradle/settings/." "$GRADLE_USER_HOME" 2>/dev/null
    cp "$AGENTFLOW_JVM_SCRIPTS/offline.gradle" "$GRADLE_USER_HOME/init.d/agentflow.gradle"
    link_distributions "$AGENTFLOW_USER_GRADLE" "$GRADLE_USER_HOME"
    downloads=$HOME/.gradle/shared/downloads.tar
    [ -d "$GRADLE_USER_HOME/caches" ] || tar -xkf "$downloads" -C "$GRADLE_USER_HOME" 2>/dev/null
  fi
fi
true
