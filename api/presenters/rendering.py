"""These have moved."""

from sourcekeep.api.presenters.cost_text import spend as spend  # RENAMED
from sourcekeep.api.presenters.history_text import ingest as ingest  # RENAMED
from sourcekeep.api.presenters.history_text import skips as skips  # RENAMED
from sourcekeep.api.presenters.layout import block as block  # RENAMED
from sourcekeep.api.presenters.layout import count as count  # RENAMED
from sourcekeep.api.presenters.layout import table as table  # RENAMED
from sourcekeep.api.presenters.rebuild_text import reasons as reasons  # RENAMED
