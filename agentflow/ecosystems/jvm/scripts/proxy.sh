# Splits the proxy's address into its parts, and makes Java's options of them.
proxy=${https_proxy#*://} proxy_user= proxy_password= java_proxy=
case $proxy in *@*) proxy_user=${proxy%%:*} proxy_password=${proxy%@*} ;; esac
proxy=${proxy##*@} proxy_password=${proxy_password#*:}
proxy=${proxy%/}
proxy_host=${proxy%:*} proxy_port=${proxy##*:} proxy_exceptions=$(echo "$no_proxy" | tr , '|')
for scheme in ${proxy_host:+http https}; do
  java_proxy="$java_proxy -D$scheme.proxyHost=$proxy_host -D$scheme.proxyPort=$proxy_port"
  [ -z "$proxy_user" ] ||
    java_proxy="$java_proxy -D$scheme.proxyUser=$proxy_user -D$scheme.proxyPassword=$proxy_password"
done
# By default Java sends nothing for the loopback through a proxy, and no password for a tunnel.
[ -z "$proxy_host" ] || [ -n "$no_proxy" ] ||
  java_proxy="$java_proxy -Dhttp.nonProxyHosts= -Djdk.http.auth.tunneling.disabledSchemes="
