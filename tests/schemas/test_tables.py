import pytest

from embedgeom.jobs import registry
from embedgeom.schemas.tables import PAIRS, measure

# Users' scripts rely on these names.
PROMISED = {
    "spaces": "dataset space variant modality n_items n_duplicates n_labels width id_mle id_twonn "
    "mean_curvature log10_gauss_curvature curvature_m curvature_determined curvature_fit intra "
    "inter compactness_gap spectral_gap n_components n_edges ricci_mean flow_exact n_communities "
    "modularity modularity_density conductance internal_edge_density embeddedness shared_neighbors",
    "scales": "dataset space variant k radius id_gride",
    "pairs": "dataset space_a space_b variant matched_on n_units gw gw_independent gw_converged "
    "spectral cka cka_debiased id_mismatch eer eer_sd auc components_used heat heat_time heat_se "
    "rsa_direct rsa_geodesic rsa_curvature curvature_kl curvature_kl_reverse node_curvature_r "
    "community_ari shared_features mutual_knn procrustes distance_correlation "
    "second_order_cosine aligned_cosine svcca imbalance imbalance_reverse",
    "points": "dataset space item label id_mle mean_curvature log10_gauss_curvature ricci "
    "community",
    "edges": "dataset space source target length ricci flow_length",
    "dimensions": "dataset space variant k id_mle",
    "spectra": "dataset space variant rank eigenvalue",
    "communities": "dataset space variant community size conductance internal_edge_density "
    "embeddedness",
    "features": "dataset space variant feature f p q selected",
    "correlations": "dataset variant matched_on predictor target n rho p ci_low ci_high p_encoder "
    "q",
    "regressions": "dataset variant matched_on model predictors n r2 r2_adjusted r2_loo r2_new_a "
    "r2_new_b",
    "notes": "dataset space_a space_b variant job code message",
}


@pytest.mark.parametrize("name", PROMISED)
def test_no_column_is_renamed(name):
    assert set(PROMISED[name].split()) <= set(registry.tables()[name].schema().names)


def test_two_jobs_cannot_claim_one_column():
    with pytest.raises(ValueError, match="already has n_units"):
        PAIRS.with_columns({"n_units": measure("Another.")})
