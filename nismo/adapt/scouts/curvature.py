"""Draw from the Gaussian that the posterior's curvature gives, where small steps cannot help.

When the fit is far off, that is the curvature at the peak above the best point. When it has too
many parameters to refine, it is the curvature at its own centre. A funnel has no such peak.
"""

from contextlib import suppress

import numpy as np

from nismo.adapt import peaks, planning
from nismo.adapt.archive import Archive, Batch
from nismo.adapt.run import Run
from nismo.morph.density import Density
from nismo.morph.refine import MAX_PARAMETERS, n_parameters

FAR_OFF = 2.5  # a scatter of log Psi at which a pilot says little else


def scout(run: Run, archive: Archive, fit: Density) -> list[Batch]:
    pilots, pool = [b.points for b in archive.recent if b.source == "pilot"], run.pool
    main = fit.heaviest
    if not pilots or fit.ndim > peaks.MAX_NDIM or archive.made_by("curvature") or main.has_gate:
        return []
    seen = pilots[0][pilots[0].height > -np.inf]
    low, high = np.quantile(seen.height - seen.log_q0, [0.16, 0.84]) if len(seen) else (0, 0)
    scatter, unrefined = (
        (high - low) / 2,
        len(fit.weights) == 1 and n_parameters(fit) > MAX_PARAMETERS,
    )
    # The curvature takes half of ndim**2 calls, and the last stage (scatter / target)**2.
    if scatter < FAR_OFF and not (unrefined and scatter > max(0.8, run.target * fit.ndim)):
        return []
    frame = peaks.Frame.of(main, run.rng)
    with (
        suppress(peaks.NoPeak),
        pool.limited(calls=run.afford(4 * fit.ndim**2 + 200 * fit.ndim, 0.5)),
    ):
        if scatter < FAR_OFF:
            frame = peaks.laplace(pool, frame, frame.outward(np.zeros((1, fit.ndim)))[0])[0]
        else:
            frame = peaks.summit(pool, frame, seen.points[seen.height.argmax()])
        gaussian = Density((frame.component(),), np.ones(1))
        return run.draw("curvature", gaussian, planning.LEAST_PILOT)
    return []
