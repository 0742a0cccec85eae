import socket
from datetime import timedelta

import pytest
from django.utils import timezone

from rlcore.errors import UserError
from webapp.runs.models import SILENCE, Worker
from workers import app
from workers.health import check


@pytest.mark.django_db
def test_a_host_is_healthy_only_while_a_worker_of_its_own_beats():
    Worker.objects.create(name=f"{socket.gethostname()}-2-17-beef", seen_at=timezone.now())  # another host's
    with pytest.raises(UserError, match="No worker on"):
        check()
    own = Worker.objects.create(name=app._heartbeat.worker, seen_at=timezone.now())
    check()
    own.seen_at -= SILENCE + timedelta(seconds=1)
    own.save()
    with pytest.raises(UserError, match="No worker on"):
        check()
