# Makes what is missing: the broker's passwords, a policy, and three tokens. A later start changes nothing.
set -eu
umask 077
controller="setpriv --reuid 10001 --regid 10001 --clear-groups"
owner="-o $(stat -c %u .) -g $(stat -c %g .)"

if [ ! -f /var/lib/broker/passwords ]; then
  for folder in reach edge; do
    head -c 24 /dev/urandom | base64 > /var/lib/$folder/broker.password
    chown -R 10001:10001 /var/lib/$folder
  done
  printf 'controller:%s\nshed:%s\n' $(cat /var/lib/reach/broker.password /var/lib/edge/broker.password) \
    > /var/lib/broker/passwords.new
  chown -R 10002:10002 /var/lib/broker
fi

if [ ! -f /var/lib/reach/has-tokens ]; then
  store='postgresql://reach@/reach?host=/run/postgresql'
  $controller reach init /tmp/new --port 7420 --http-port 7421 --store "$store" > /dev/null
  echo '
  - {id: agents-switch-the-lamp, effect: allow, roles: [agent], actions: [relay.set], targets: [lamp]}' \
    | $controller tee -a /tmp/new/policy.yaml > /dev/null
  [ -f policy.yaml ] || install $owner -m 644 /tmp/new/policy.yaml .
  install $owner -m 600 /tmp/new/*.env .
  $controller touch /var/lib/reach/has-tokens
fi
