"""An agent's own memories in a local Qdrant folder, in mem0's layout."""

import shutil
import uuid
from contextlib import closing

from qdrant_client import QdrantClient, models


def point_id(text):
    return str(uuid.uuid5(uuid.NAMESPACE_OID, text))


class Memories:
    def __init__(self, keep, server, name="theirs"):
        self.keep, self.server, self.name, self.path = keep, server, name, keep.folder / name

    def add(self, subject, text, **more):
        self.add_all([(subject, text)], **more)

    def add_all(self, memories, **more):
        points = []
        for subject, text in memories:
            payload = {"data": text, "user_id": subject, "agent_id": "helper", "created_at": self.keep.time(), **more}
            points.append(models.PointStruct(id=point_id(text), vector=self.server.vector(text), payload=payload))

        with closing(QdrantClient(path=str(self.path))) as client:
            if not client.collection_exists("mem0"):
                client.create_collection("mem0", models.VectorParams(size=64, distance=models.Distance.COSINE))
            client.upsert("mem0", points)

    def delete(self, *texts):
        with closing(QdrantClient(path=str(self.path))) as client:
            client.delete("mem0", models.PointIdsList(points=list(map(point_id, texts))))

    def payloads(self):
        with closing(QdrantClient(path=str(self.path))) as client:
            return {point.id: point.payload for point in client.scroll("mem0", limit=1000)[0]}

    def texts(self):
        return sorted(payload["data"] for payload in self.payloads().values())

    def destroy(self):
        shutil.rmtree(self.path)

    def make_sink(self):
        self.keep.configure(
            f'[sinks.{self.name}]\nkind = "qdrant"\npath = "{self.path}"\ncollection = "mem0"\n'
            'classes = ["standard", "short", "remembered"]\nembedder = "remote"'
        )
        return self
