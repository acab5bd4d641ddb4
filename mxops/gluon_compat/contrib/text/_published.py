"""The names of the published files of word vectors."""

# Each with the archive that it comes in.
GLOVE = {
    f"glove.{corpus}.{size}d.txt": f"glove.{corpus}.zip" if len(sizes) > 1 else f"glove.{corpus}.{size}d.zip"
    for corpus, sizes in {
        "42B": [300],
        "6B": [50, 100, 200, 300],
        "840B": [300],
        "twitter.27B": [25, 50, 100, 200],
    }.items()
    for size in sizes
}

# Those without a hyphen are languages of Wikipedia.
_FAST_TEXT = """
    crawl-300d-2M aa ab ace ady af ak als am ang an arc ar arz ast as av ay azb az bar bat_smg ba bcl be bg
    bh bi bjn bm bn bo bpy br bs bug bxr ca cbk_zam cdo ceb ce cho chr ch chy ckb co crh cr csb cs cu cv cy
    da de diq dsb dv dz ee el eml en eo es et eu ext fa ff fiu_vro fi fj fo frp frr fr fur fy gag gan ga gd
    glk gl gn gom got gu gv hak ha haw he hif hi ho hr hsb ht hu hy hz ia id ie ig ii ik ilo io is it iu jam
    ja jbo jv kaa kab ka kbd kg ki kj kk kl km kn koi ko krc kr ksh ks ku kv kw ky lad la lbe lb lez lg lij
    li lmo ln lo lrc ltg lt lv mai map_bms mdf mg mhr mh min mi mk ml mn mo mrj mr ms mt multi.ar multi.bg
    multi.ca multi.cs multi.da multi.de multi.el multi.en multi.es multi.et multi.fi multi.fr multi.he
    multi.hr multi.hu multi.id multi.it multi.mk multi.nl multi.no multi.pl multi.pt multi.ro multi.ru
    multi.sk multi.sl multi.sv multi.tr multi.uk multi.vi mus mwl my myv mzn nah nap na nds_nl nds ne
    wiki-news-300d-1M-subword wiki-news-300d-1M new ng nl nn no nov nrm nso nv ny oc olo om or os pag pam
    pap pa pcd pdc pfl pih pi pl pms pnb pnt ps pt qu rm rmy rn roa_rup roa_tara ro rue ru rw sah sa scn sco
    sc sd se sg sh simple si sk sl sm sn so sq srn sr ss stq st su sv sw szl ta tcy tet te tg th ti tk tl tn
    to tpi tr ts tt tum tw ty tyv udm ug uk ur uz vec vep ve vi vls vo war wa wo wuu xal xh xmf yi yo za zea
    zh_classical zh_min_nan zh zh_yue zu
"""
FAST_TEXT = [f"{name}.vec" if "-" in name else f"wiki.{name}.vec" for name in _FAST_TEXT.split()]
