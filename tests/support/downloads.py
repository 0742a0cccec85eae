"""Reads what the dashboard offers for download."""

import io
import tarfile

from asgiref.sync import async_to_sync


@async_to_sync
async def chunks(stream, most=None):
    found = []
    async for chunk in stream:
        found.append(chunk)
        if len(found) == most:
            break
    return found


@async_to_sync
async def downloaded(response):
    return b"".join([chunk async for chunk in response.streaming_content]).decode()


def unpack(response, folder):
    with tarfile.open(fileobj=io.BytesIO(b"".join(chunks(response.streaming_content)))) as archive:
        archive.extractall(folder, filter="data")
        return folder / archive.getnames()[0].partition("/")[0]
