# Lets the worker run the code verifier. Bubblewrap makes a user namespace and mounts folders in it,
# which Docker's default seccomp and AppArmor profiles forbid. It needs no capability and no root.
services:
  worker:
    security_opt:
      - seccomp=unconfined
      - apparmor=unconfined
