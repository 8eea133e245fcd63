"""Moved."""

from sourcekeep.repair.quality.generated_probes import generate as generate  # RENAMED
from sourcekeep.repair.quality.probe import Probe as Probe  # RENAMED
from sourcekeep.repair.quality.stored_probes import ProbesAdded as ProbesAdded  # RENAMED
from sourcekeep.repair.quality.stored_probes import by_seal as by_seal  # RENAMED
from sourcekeep.repair.quality.stored_probes import keep as keep  # RENAMED
from sourcekeep.repair.quality.stored_probes import of_store as of_store  # RENAMED
