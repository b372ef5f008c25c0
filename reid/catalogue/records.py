"""The `individuals` command: each confirmed individual with its image counts."""

from reid.catalogue.database import Catalogue
from reid.catalogue.reports import IndividualsReport, IndividualSummary


def list_individuals(catalogue: Catalogue) -> IndividualsReport:
    """Return the confirmed individuals of `catalogue` by name, with their image counts."""
    with catalogue.open_transaction(read_only=True):
        individuals, images = catalogue.list_individuals(), catalogue.list_images()
    return IndividualsReport(
        individuals=[
            IndividualSummary(
                identity=individual.name,
                left=individual.left_count,
                right=individual.right_count,
                unsure=individual.unsure_count,
            )
            for individual in individuals
        ],
        # An unlinked left flank and right flank may be one animal, so only one side is counted.
        animals_at_least=max(
            sum(individual.left_count > 0 for individual in individuals),
            sum(individual.right_count > 0 for individual in individuals),
            min(len(individuals), 1),
        ),
        proposed_photos=sum(image.state == "pending" for image in images),
    )
