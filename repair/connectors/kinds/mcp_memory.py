"""The connector for the file of the MCP memory server. mcp_graph.py has the rules for its content."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext

from sourcekeep.plugins import Connector, Mode, OutsideItem, Place, Row, Target
from sourcekeep.repair.connectors.mcp_graph import Graph
from sourcekeep.repair.connectors.text_files import TextFile


def connect(place: Place, mode: Mode) -> AbstractContextManager[Target]:
    """Open the server's file. The server itself is not contacted."""
    return nullcontext(GraphFile(place.file, mode))


class GraphFile(TextFile):
    """An open file of entities and relations."""

    def held(self) -> Iterator[OutsideItem]:
        """Yield the observations and relations, as `Graph.items` describes."""
        graph = Graph(self._read_text())
        return graph.items(is_sink=self._mode != "read")

    def remove(self, ids: Collection[str]) -> None:
        """Remove these items, and the entities that are then empty."""
        self._rewrite(removed_ids=ids, new_rows=())

    def switch(self, rows: Sequence[Row], dimensions: int) -> None:
        """Replace the published observations and relations with these rows."""
        published_ids = {item.id for item in self.held() if item.marks}
        self._rewrite(removed_ids=published_ids, new_rows=rows)

    def _rewrite(self, removed_ids: Collection[str], new_rows: Sequence[Row]) -> None:
        graph = Graph(self._read_text())
        graph.remove(removed_ids)
        graph.add(new_rows)
        # This comes last, so that an entity which is filled again keeps its place and the fields that others gave it.
        graph.drop_emptied_entities()
        self._write(graph.to_text())


CONNECTOR = Connector(connect, is_sink=True)
