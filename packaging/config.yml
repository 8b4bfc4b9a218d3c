# Settings of swarmplace on this host. Each key is the name of a flag, which
# outranks it, as does a variable such as SWARMPLACE_LOG_LEVEL.
# After a change, run: systemctl reload swarmplace
version: 1

# What cannot be detected. Most virtual machines give no link speed, and no disk gives one.
#capacity: {network: 1Gbit, disk-io: 200M}

# Measure the traffic between services. Under systemd, use /usr/share/swarmplace/traffic.conf instead, which also grants the privilege.
#traffic: true

# The load to stay under, in percent. Managers get 10 points less.
#ceiling: 80

# What the leader does about imbalance: report, on or off. Give all managers the same.
#rebalance: report
#sustain: 10m
#cool-down: 1h
#moves-per-hour: 6
#quiet-hours: 08:00-18:00

# Scaling of the services that have a swarmplace.scale label: on, report or off.
#autoscale: on
#shrink-after: 10m

# Hold a service to its data again when a plain `docker stack deploy` has erased the hold.
#restore-holds: true

# The dashboard, /metrics and /healthz. Any address but loopback needs a password.
#listen: 127.0.0.1:7948
#password-file: /etc/swarmplace/password
#tls-cert: /etc/swarmplace/dashboard.crt
#tls-key: /etc/swarmplace/dashboard.key

# Gossip and reports, over TCP and UDP. The port is the same on every host.
#port: 7947
#bind: 10.0.0.5
#advertise: 10.0.0.5

# Only for plain engines, with no Swarm. One host is the coordinator, and has operator.key.
#join: [10.0.0.1]
#coordinator: true
#label: {zone: a}

#log-format: text
#log-level: info
