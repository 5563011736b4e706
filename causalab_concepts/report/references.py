"""The publications that a methods paragraph may cite."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Publication:
    """`authors` are written as "Surname, Given" and joined by " and ", as BibTeX has them."""

    authors: str
    year: int
    title: str
    journal: str = ""
    volume: str = ""
    pages: str = ""

    def format_citation(self) -> str:
        """Return an author-year citation, such as "Romano and Wolf, 2005"."""
        surnames = [author.partition(",")[0] for author in self.authors.split(" and ")]
        if len(surnames) > 2 or surnames[-1] == "others":
            return f"{surnames[0]} et al., {self.year}"
        return f"{' and '.join(surnames)}, {self.year}"

    def format_reference(self) -> str:
        venue = ", ".join(filter(None, [self.journal, self.volume, self.pages])) or "Working paper"
        authors = self.authors.replace(" and others", " et al.").replace(" and ", "; ")
        return f"{authors} ({self.year}). {self.title}. {venue}."

    def format_bibtex(self, key: str) -> str:
        fields = {
            "author": self.authors,
            "title": f"{{{self.title}}}",
            "year": self.year,
            "journal": self.journal,
            "volume": self.volume,
            "pages": self.pages.replace("–", "--"),
        }
        lines = "".join(f"  {name} = {{{value}}},\n" for name, value in fields.items() if value)
        entry_type = "article" if self.journal else "misc"
        return f"@{entry_type}{{{key},\n{lines}}}\n"


NEURIPS = "Advances in Neural Information Processing Systems"
PUBLICATIONS = {
    "sood2025": Publication(
        "Sood, Gaurav",
        2025,
        "One concept at a time: Subspace-constrained causal inference for high-dimensional "
        "treatments",
    ),
    "chernozhukov2018": Publication(
        "Chernozhukov, Victor and Chetverikov, Denis and Demirer, Mert and Duflo, Esther and "
        "Hansen, Christian and Newey, Whitney and Robins, James",
        2018,
        "Double/debiased machine learning for treatment and structural parameters",
        "The Econometrics Journal",
        "21",
        "C1–C68",
    ),
    "chernozhukov2022": Publication(
        "Chernozhukov, Victor and Newey, Whitney K. and Singh, Rahul",
        2022,
        "Automatic debiased machine learning of causal and structural effects",
        "Econometrica",
        "90",
        "967–1027",
    ),
    "cameron2011": Publication(
        "Cameron, A. Colin and Gelbach, Jonah B. and Miller, Douglas L.",
        2011,
        "Robust inference with multiway clustering",
        "Journal of Business and Economic Statistics",
        "29",
        "238–249",
    ),
    "imbens2004": Publication(
        "Imbens, Guido W. and Manski, Charles F.",
        2004,
        "Confidence intervals for partially identified parameters",
        "Econometrica",
        "72",
        "1845–1857",
    ),
    "romano2005": Publication(
        "Romano, Joseph P. and Wolf, Michael",
        2005,
        "Stepwise multiple testing as formalized data snooping",
        "Econometrica",
        "73",
        "1237–1282",
    ),
    "angelopoulos2023": Publication(
        "Angelopoulos, Anastasios N. and Bates, Stephen and Fannjiang, Clara and "
        "Jordan, Michael I. and Zrnic, Tijana",
        2023,
        "Prediction-powered inference",
        "Science",
        "382",
        "669–674",
    ),
    "egami2023": Publication(
        "Egami, Naoki and Hinck, Musashi and Stewart, Brandon M. and Wei, Hanying",
        2023,
        "Using imperfect surrogates for downstream inference: Design-based supervised learning for "
        "social science applications of large language models",
        NEURIPS,
        "36",
    ),
    "geiger2021": Publication(
        "Geiger, Atticus and Lu, Hanson and Icard, Thomas and Potts, Christopher",
        2021,
        "Causal abstractions of neural networks",
        NEURIPS,
        "34",
    ),
}
