import numpy as np
import pytest
from scipy.linalg import orthogonal_procrustes

import embedgeom
from support.vectors import rotated, views


@pytest.mark.parametrize("widths", [(6, 6), (4, 90)])
def test_it_is_the_angle_after_scipys_best_rotation(widths):
    x, y = views(40, widths)
    a, b = (
        np.pad(each - each.mean(axis=0), [(0, 0), (0, max(widths) - each.shape[1])])
        for each in (x, y)
    )
    turned = a @ orthogonal_procrustes(a, b)[0]
    angle = np.arccos(np.vdot(turned, b) / np.linalg.norm(a) / np.linalg.norm(b))
    assert embedgeom.procrustes(x, y, normalize="none") == pytest.approx(angle)


def test_turning_moving_and_scaling_leave_no_angle():
    (x,) = views(40, [5])
    assert embedgeom.procrustes(x, 3 * rotated(x, 9) + 7, normalize="none") < 1e-7
