# An edge whose one device is simulated.
version: 1
broker: {url: "mqtt://broker", password_file: /var/lib/reach/broker.password, allow_plaintext: true}
state: /var/lib/reach/state
devices:
  lamp: {driver: simulator, settings: {model: relay}, profile: relay}
