"""The typed keywords of the one-call functions. Each names the model that defines it.

Written by docs/generate.py. Edit that or the source, and run `make docs`.
"""

from typing import Annotated, Any, Literal, TypedDict

from embedgeom.api.keywords import Call, PerSource
from embedgeom.jobs.geometry.curvature import CurvatureSettings
from embedgeom.jobs.geometry.dimension import DimensionSettings
from embedgeom.jobs.geometry.health import HealthSettings
from embedgeom.jobs.geometry.projection import ProjectionSettings
from embedgeom.jobs.geometry.spectrum import SpectrumSettings
from embedgeom.jobs.graphs.features import FeaturesSettings
from embedgeom.jobs.graphs.flow import FlowSettings
from embedgeom.jobs.graphs.graph import GraphSettings
from embedgeom.jobs.graphs.ricci import RicciSettings
from embedgeom.jobs.inference.contrasts import ContrastsSettings
from embedgeom.jobs.inference.explained import SubjectsSettings
from embedgeom.jobs.labels.retrieval import RetrievalSettings
from embedgeom.jobs.labels.verification import VerificationSettings
from embedgeom.jobs.pairs.changes import ChangesSettings
from embedgeom.jobs.pairs.compatibility import CompatibilitySettings
from embedgeom.jobs.pairs.drift import DriftSettings
from embedgeom.jobs.pairs.gw import GwSettings
from embedgeom.jobs.pairs.heat import HeatSettings
from embedgeom.jobs.pairs.matching import MatchingSettings
from embedgeom.jobs.pairs.mutual_knn import MutualKnnSettings
from embedgeom.jobs.pairs.rsa import RsaSettings
from embedgeom.jobs.pairs.similarity import SimilaritySettings
from embedgeom.jobs.search import NeighborsSettings
from embedgeom.schemas.encoding import Encoding, Preprocess
from embedgeom.schemas.space import SpaceSpec
from embedgeom.schemas.study import Study


class EmbedOptions(TypedDict, total=False):
    checkpoint: Annotated[str | None, Encoding]
    """Other weights for a named encoder: a Hugging Face model, a folder or an ONNX file."""
    revision: Annotated[str | tuple[str, ...] | None, Encoding]
    """The model's branch, tag or commit. A list makes one space each, tagged `revision`."""
    pooling: Annotated[Literal["model", "mean", "max", "cls", "last"] | None, Encoding]
    """How tokens become one vector. `model` is the model's own pooled output."""
    prompt: Annotated[str | None, Encoding]
    """Text to put before each text, such as `"query: "`. `""` turns off a model's default one."""
    prompt_name: Annotated[str | None, Encoding]
    """One of the prompts that a sentence-transformers model was saved with."""
    max_tokens: Annotated[int | None, Encoding]
    """Cut texts at this many tokens. The default is the model's own length."""
    media: Annotated[Literal["image", "audio", "text", "array"] | None, Encoding]
    """Which files to embed, when a folder holds several kinds that the encoder could take."""
    label_map: Annotated[str | None, Encoding]
    """A CSV file of two columns, old label and new. It is applied before the limits below."""
    min_per_label: Annotated[int | None, Encoding]
    """Leave out labels with fewer items than this."""
    max_per_label: Annotated[int | None, Encoding]
    """Sample at most this many items a label: the same ones for every encoder."""
    max_seconds: Annotated[float | None, Encoding]
    """Embed only the start of longer recordings."""
    max_skipped: Annotated[float, Encoding]
    """Refuse the source if more than this share of its items cannot be embedded."""
    output: Annotated[str | None, Encoding]
    """The tensor of an ONNX model to read. The default is its only output."""
    preprocess: Annotated[Preprocess | None, Encoding]
    """Image preprocessing for `onnx:` and `pixels`."""
    trust_remote_code: Annotated[bool, Encoding]
    """Allow a Hugging Face model to run its own Python code."""
    batch_size: Annotated[int, Encoding]
    """Items in one forward pass. It changes speed and memory, never which vectors are reused."""
    encoder_options: Annotated[dict[str, Any], Encoding]
    """Settings of an encoder from another package."""


class SpaceOptions(TypedDict, total=False):
    key: Annotated[PerSource[str | None], SpaceSpec]
    """Which array or column to read, when the file holds several."""
    kind: Annotated[
        PerSource[Literal["vectors", "distance", "similarity", "triplets", "graph"] | None],
        SpaceSpec,
    ]
    """What the source holds. The default is `vectors`."""
    stack: Annotated[PerSource[bool], SpaceSpec]
    """Whether it has the items once for each subject. A stack of matrices is known by its shape."""
    items: Annotated[Any, SpaceSpec]
    """CSV or Parquet files (or DataFrames) of ids, labels and features."""
    id: Annotated[PerSource[str | None], SpaceSpec]
    """The column that holds the ids, where several could."""
    label: Annotated[PerSource[str | None], SpaceSpec]
    """The column that holds the labels. The default is `label`, if there is one."""
    unlabelled: Annotated[Any, SpaceSpec]
    """The label values that mean no label. `[]` makes every value a class."""
    values: Annotated[PerSource[Literal["length", "strength", "ignore"] | None], SpaceSpec]
    """What the values on a graph's edges are. A `strength` is the inverse of a length."""
    dtype: Annotated[
        PerSource[Literal["float16", "bfloat16", "float32", "float64", "int8", "uint8"] | None],
        SpaceSpec,
    ]
    """The type of the numbers in a column that holds each vector as bytes."""
    normalize: Annotated[PerSource[Literal["l2", "zscore", "none"]], SpaceSpec]
    """`l2` scales rows to unit length; `zscore` standardises columns."""
    on_invalid: Annotated[PerSource[Literal["error", "drop"]], SpaceSpec]
    """What to do with rows that hold NaN or infinity, or are all zero under `l2`."""
    duplicate_tolerance: Annotated[PerSource[float], SpaceSpec]
    """Rows are duplicates within this share of the median distance to the 10th neighbour."""
    max_similarity: Annotated[PerSource[float | None], SpaceSpec]
    """The similarity of an item to itself, when the matrix's diagonal does not say."""


class SourceOptions(SpaceOptions, total=False):
    match: Annotated[Literal["auto", "item", "label", "row", "none"], Study]
    """What a pair's units are. `auto` tries items, labels, then rows. `none` has no units."""
    seed: Annotated[int, Study]
    """The source of all randomness."""
    preset: Annotated[Literal["paper"] | None, Study]
    """`paper` follows the papers' text wherever a default departs from it."""
    chunk_rows: Annotated[int | None, Study]
    """Rows a shard. It changes no result. The default follows from the job and the memory."""
    device: Annotated[Literal["auto", "cpu", "gpu"], Call]
    """Where the dense work runs."""
    memory: Annotated[int | str | None, Call]
    """A limit, in bytes or as text such as `4GB`."""


class Options(SourceOptions, total=False):
    labels: Annotated[Any, Call]
    """One label a row."""


class NeighborsOptions(Options, total=False):
    method: Annotated[Literal["exact", "approximate"], NeighborsSettings]
    """`approximate` is for very large spaces. It may miss neighbours: see `neighbors_recall`."""
    recall: Annotated[float, NeighborsSettings]
    """For `approximate`: the share of the true neighbours to find."""
    probes: Annotated[int | None, NeighborsSettings]
    """For `approximate`: the cells that each row joins. By default, enough to reach `recall`."""


class DimensionOptions(Options, total=False):
    k: Annotated[int, DimensionSettings]
    """Neighbours for `id_mle`. The `dimensions` table also has k = 10, 20 and 50."""
    average: Annotated[Literal["mean", "median", "harmonic"], DimensionSettings]
    """How the points' estimates become one. scikit-dimension's default is `harmonic`."""
    mismatch: Annotated[Literal["mle", "twonn"], DimensionSettings]
    """The estimate that `id_mismatch` compares."""
    scales_k: Annotated[int | None, DimensionSettings]
    """The highest k in `scales`, which needs 2k neighbours. It is 32, or 16 above 10,000 rows."""


class CurvatureOptions(Options, total=False):
    method: Annotated[Literal["robust", "pointwise"], CurvatureSettings]
    """`pointwise` reads noise as curvature. Setting `tangent`, `form` or `ridge` selects it."""
    k: Annotated[int | None, CurvatureSettings]
    """Neighbours in each fit. `robust` chooses it from the data, and `pointwise` takes 50."""
    m: Annotated[int | None, CurvatureSettings]
    """The tangent's dimension, at most k - 2 and width - 1. The default is `id_pca`, or for
`pointwise` `id_mle`, rounded."""
    anchors: Annotated[int | Literal["all"] | None, CurvatureSettings]
    """For `robust`: the rows to fit around. The default is a fiftieth, from 300 to 2,000."""
    ridge: Annotated[float, CurvatureSettings]
    """For `pointwise`: the penalty on the fitted form, for offsets of unit size."""
    tangent: Annotated[Literal["centered", "point"], CurvatureSettings]
    """For `pointwise`: directions about the neighbours' mean, or the `point` as in the paper."""
    form: Annotated[Literal["shape", "paper"], CurvatureSettings]
    """For `pointwise`: `shape` gives a unit sphere curvature 1, and `paper` is equation 10."""


class CompactnessOptions(SourceOptions, total=False):
    pass


class SpectrumOptions(Options, total=False):
    k: Annotated[int, SpectrumSettings]
    """Neighbours that each point is joined to."""
    count: Annotated[int, SpectrumSettings]
    """Eigenvalues to keep, after the first zero."""
    laplacian: Annotated[Literal["unnormalized", "normalized"], SpectrumSettings]
    """`unnormalized` is D - W."""
    weights: Annotated[Literal["gaussian", "binary"], SpectrumSettings]
    """`gaussian` is exp(-d^2 / 2 sigma^2), with sigma the median distance to a neighbour."""


class HealthOptions(Options, total=False):
    k: Annotated[int, HealthSettings]
    """Neighbours for `hub_skewness` and `outlier`."""


class VerificationOptions(SourceOptions, total=False):
    trials: Annotated[str | None, VerificationSettings]
    """A file of trials, in place of all pairs: `item_a,item_b,same`, VoxCeleb's or Kaldi's."""
    by: Annotated[str | tuple[str, ...], VerificationSettings]
    """Columns of `items`. Each of their values gets a row of `groups`."""
    prior: Annotated[float, VerificationSettings]
    """For `min_dcf`: the share of trials that would be genuine in use."""
    miss_cost: Annotated[float, VerificationSettings]
    """For `min_dcf`: the cost of rejecting a genuine trial."""
    false_accept_cost: Annotated[float, VerificationSettings]
    """For `min_dcf`: the cost of accepting an impostor."""
    exact_items: Annotated[int, VerificationSettings]
    """With more labelled items, the impostor trials are a sample."""


class RetrievalOptions(SourceOptions, total=False):
    exact_items: Annotated[int, RetrievalSettings]
    """With more labelled items, the queries are a sample that takes about as long to rank."""
    k: Annotated[int, RetrievalSettings]
    """The most neighbours that `label_agreement` looks at."""


class GraphOptions(Options, total=False):
    k_min: Annotated[int, GraphSettings]
    """Neighbours that the point in the sparsest region lists."""
    k_max: Annotated[int, GraphSettings]
    """Neighbours that the point in the densest region lists."""
    lengths: Annotated[Literal["unit", "distance"], GraphSettings]
    """Each edge's length: 1, or the distance between its ends. A given graph keeps its own."""


class RicciOptions(GraphOptions, total=False):
    alpha: Annotated[float, RicciSettings]
    """The share of its mass that a node keeps. The rest is spread evenly over its neighbours."""


class FlowOptions(RicciOptions, total=False):
    steps: Annotated[int, FlowSettings]
    """Steps of the flow. Each is stored, so a longer flow continues from a shorter one."""
    min_size: Annotated[int, FlowSettings]
    """A smaller community is merged into a neighbouring one."""
    exact_nodes: Annotated[int, FlowSettings]
    """Above this many nodes, steps after the first use paths of at most three hops."""


class FeaturesOptions(FlowOptions, total=False):
    top: Annotated[int, FeaturesSettings]
    """The most features to select."""
    level: Annotated[float, FeaturesSettings]
    """A selected feature's q, or its p with no correction, is under this."""
    correction: Annotated[Literal["bh", "none"], FeaturesSettings]
    """`bh` is Benjamini and Hochberg's control of the false discovery rate."""


class CkaOptions(Options, total=False):
    pass


class GwOptions(GraphOptions, total=False):
    cost: Annotated[Literal["cosine", "own", "geodesic"], GwSettings]
    """The distances to compare. A matrix has no cosines, so `cosine` takes its own."""
    epsilon: Annotated[Literal["auto"] | float, GwSettings]
    """The entropy's weight. `auto` is 0.1 x the product of the costs' standard deviations."""
    max_units: Annotated[int, GwSettings]
    """Above this, the distance is the mean over samples of this many units."""
    samples: Annotated[int, GwSettings]
    """How many such samples."""


class MatchingOptions(Options, total=False):
    components: Annotated[int, MatchingSettings]
    """Principal components of each space to keep."""
    split: Annotated[Literal["auto", "label", "unit"], MatchingSettings]
    """What to hold out. `auto` takes whole labels if the units have 20 or more."""
    test_share: Annotated[float, MatchingSettings]
    """The share of the units, or of the labels, to hold out."""
    max_test_units: Annotated[int, MatchingSettings]
    """The most held-out units to score."""
    repeats: Annotated[int, MatchingSettings]
    """Random splits to average over."""
    limit_components: Annotated[bool, MatchingSettings]
    """Keep the components under half the training units, above which CCA is always perfect."""


class HeatOptions(FlowOptions, total=False):
    exact_units: Annotated[int, HeatSettings]
    """Above this many units, the distance is estimated from random probes."""
    probes: Annotated[int, HeatSettings]
    """Random probes for an estimate. Four times as many halve `heat_se`."""


class RsaOptions(FlowOptions, total=False):
    method: Annotated[Literal["pearson", "spearman", "tau_a"], RsaSettings]
    """The kind of correlation."""
    exact_units: Annotated[int, RsaSettings]
    """Above this many units, only distances from a sample of sources are compared."""
    sources: Annotated[int, RsaSettings]
    """Sources in that sample. Four times as many halve the standard errors."""


class AgreementOptions(FeaturesOptions, total=False):
    pass


class MutualKnnOptions(Options, total=False):
    k: Annotated[int, MutualKnnSettings]
    """Neighbours of each unit to compare."""


class ProcrustesOptions(Options, total=False):
    pass


class SimilarityOptions(Options, total=False):
    measures: Annotated[
        tuple[
            Literal[
                "distance_correlation",
                "second_order_cosine",
                "aligned_cosine",
                "svcca",
                "imbalance",
            ],
            ...,
        ],
        SimilaritySettings,
    ]
    """Which to compute. `imbalance` gives both directions."""
    k: Annotated[int, SimilaritySettings]
    """For `second_order_cosine`: a unit's neighbours in each space."""
    variance: Annotated[float, SimilaritySettings]
    """For `svcca`: the share of each space's variance to keep."""
    max_units: Annotated[int, SimilaritySettings]
    """Above this, a sample of about this many units is measured, each against all the units."""


class CompatibilityOptions(Options, total=False):
    folds: Annotated[int, CompatibilitySettings]
    """Each unit is mapped by a map that was fitted on the other folds. `changes` uses them too."""
    max_queries: Annotated[int, CompatibilitySettings]
    """Above this many units, a sample of this many is looked up among all of a's."""


class DriftOptions(Options, total=False):
    max_items: Annotated[int, DriftSettings]
    """The most rows of each space that `mmd` compares."""
    permutations: Annotated[int, DriftSettings]
    """Shuffles for `mmd_p`, which is at least 1 / (permutations + 1)."""


class ChangesOptions(Options, total=False):
    ricci: Annotated[bool | None, ChangesSettings]
    """Whether to compute `ricci_change`. The default does so up to 1,000,000 units."""


class SubjectsOptions(RicciOptions, total=False):
    method: Annotated[Literal["pearson", "spearman", "tau_a"], SubjectsSettings]
    """The kind of correlation."""
    graph_measures: Annotated[
        tuple[Literal["rsa_geodesic", "rsa_curvature", "heat", "node_curvature_r"], ...],
        SubjectsSettings,
    ]
    """Any of `rsa_geodesic`, `rsa_curvature`, `heat` and `node_curvature_r`, to test as well."""
    max_units: Annotated[int, SubjectsSettings]
    """Above this, a sample of this many units is used, and `sampling_se` says what that costs."""
    graph_units: Annotated[int, SubjectsSettings]
    """The same for the graph measures."""
    half_samples: Annotated[int, SubjectsSettings]
    """Random halves of the units, on each of which the graphs are built again."""


class ContrastsOptions(SubjectsOptions, total=False):
    measures: Annotated[tuple[str, ...] | None, ContrastsSettings]
    """Of pairs or of labels. The default is the direct RSA, any `graph_measures`, and labels'."""


class ProjectionOptions(Options, total=False):
    items: Annotated[int, ProjectionSettings]
    """Items on the report's map of a space."""
